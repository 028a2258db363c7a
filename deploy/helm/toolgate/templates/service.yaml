apiVersion: v1
kind: Service
metadata:
  name: {{ include "toolgate.name" . }}
  {{- include "toolgate.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "toolgate.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
---
# A Service of its own, so that a load balancer for the API never carries the port that asks for no key.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "toolgate.name" . }}-metrics
  {{- include "toolgate.metadata" . | nindent 2 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  # While the store is down no pod is ready, and the metrics say why.
  publishNotReadyAddresses: true
  selector:
    {{- include "toolgate.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 9100, targetPort: metrics}
