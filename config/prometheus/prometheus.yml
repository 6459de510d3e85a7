global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The rules and dashboards find workers by this job's name. List every worker: each shows only its own keys.
  - job_name: streamer
    static_configs:
      - targets: ["worker:9464"]
