global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [rules.yml]

scrape_configs:
  # The rules and the dashboard look for this job name.
  - job_name: toolgate
    # Docker answers a service's name with the address of every replica.
    dns_sd_configs:
      - names: [gateway]
        type: A
        port: 9100
        refresh_interval: 5s
    relabel_configs:
      # Replicas that share a store share this label.
      - target_label: installation
        replacement: compose
