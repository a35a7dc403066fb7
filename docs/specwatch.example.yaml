# yaml-language-server: $schema=specwatch.schema.json
#
# An example for a fleet of two deployments. Every key is optional; settings.md lists them all.

slos:
  period_days: 28
  availability:
    - target: 0.9995
  time_to_first_token:
    - {threshold_s: 1, target: 0.99, deployments: [chat]}
    - {name: first_token_offline, threshold_s: 20, deployments: [summaries], page: false}
  time_per_output_token:
    - {threshold_s: 0.02, target: 0.95, batch: [1, 2-4, 5-8]} # where speculation must pay
    - {threshold_s: 0.075, target: 0.99}
  request_duration: [] # off
  acceptance_length:
    - {floor: 1.8, deployments: [chat]}

drift:
  severities:
    acceptance_drop: ticket

alerting:
  selector: namespace="llm"
  labels: {team: inference}
  monitor_url: https://specwatch.example
  restart_minutes: 20
  page:
    pagerduty_key_file: /etc/alertmanager/secrets/pagerduty
  ticket:
    slack_url_file: /etc/alertmanager/secrets/slack
  watchdog:
    webhook_url: https://heartbeat.example/specwatch
    webhook_token_file: /etc/alertmanager/secrets/heartbeat
