apiVersion: 1
providers:
  - name: Toolgate
    type: file
    options:
      path: /etc/grafana/dashboards
