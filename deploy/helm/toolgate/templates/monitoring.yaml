{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "toolgate.name" . }}
  {{- include "toolgate.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "toolgate.selector" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
      interval: {{ .Values.monitoring.interval }}
      # The rules and the dashboard go by these two labels.
      relabelings:
        - {action: replace, targetLabel: job, replacement: toolgate}
        - {action: replace, targetLabel: installation, replacement: "{{ .Release.Namespace }}/{{ .Release.Name }}"}
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "toolgate.name" . }}
  {{- include "toolgate.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "files/rules.yml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "toolgate.name" . }}-dashboard
  {{- include "toolgate.metadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  toolgate.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
