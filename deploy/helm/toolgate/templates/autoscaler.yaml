{{- if .Values.autoscaling.enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "toolgate.name" . }}
  {{- include "toolgate.metadata" . | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "toolgate.name" . }}
  minReplicas: {{ .Values.autoscaling.minReplicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: {name: toolgate_turns_in_flight}
        target: {type: AverageValue, averageValue: {{ quote .Values.autoscaling.turnsInFlight }}}
    {{- with .Values.autoscaling.cpuPercent }}
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ . }}}
    {{- end }}
  behavior:
    # One at a time, so that the others have room for the turns that it hands over.
    scaleDown:
      policies:
        - {type: Pods, value: 1, periodSeconds: 60}
{{- end }}
