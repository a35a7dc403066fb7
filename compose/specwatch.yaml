# yaml-language-server: $schema=../docs/specwatch.schema.json
#
# Settings for the whole stack; docs/specwatch.example.yaml shows more. After a change, run
#   docker compose up -d --force-recreate

slos:
  time_to_first_token:
    - {threshold_s: 1, target: 0.99}
  time_per_output_token:
    - {threshold_s: 0.05, target: 0.99}

payoff:
  replay: {curve: /etc/specwatch/replay-curve.json, gpu_hour_dollars: 3} # a made-up price

alerting:
  monitor_url: http://127.0.0.1:8102
  # Until a receiver is set, alerts show only in Alertmanager and Grafana.
  # page:
  #   webhook_url: https://pager.example/alerts
