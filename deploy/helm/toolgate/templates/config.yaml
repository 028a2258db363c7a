apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "toolgate.name" . }}
  {{- include "toolgate.metadata" . | nindent 2 }}
data:
  toolgate.yaml: |
    {{- toYaml .Values.config | nindent 4 }}
