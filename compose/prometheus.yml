global:
  scrape_interval: 15s

rule_files:
  - /generated/rules/*.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: specwatch
    static_configs:
      - targets: ["monitor:8102", "collector:8101"]
      # Down without the gpu profile. A target that never answered raises no alert.
      - targets: ["vllm-collector:8101"]
