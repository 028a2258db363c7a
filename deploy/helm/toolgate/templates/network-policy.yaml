{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "toolgate.name" . }}
  {{- include "toolgate.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "toolgate.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- /* A rule with an empty `from` would admit everyone, so it is left out. */}}
  ingress:
    {{- range $port, $peers := dict "http" .Values.networkPolicy.clients "metrics" .Values.networkPolicy.scrapers }}
    {{- if $peers }}
    - ports: [{port: {{ $port }}}]
      from: {{ toJson $peers }}
    {{- end }}
    {{- end }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- range .Values.networkPolicy.egress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
