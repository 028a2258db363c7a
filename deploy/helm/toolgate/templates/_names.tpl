{{/* Short enough for a suffix. */}}
{{- define "toolgate.name" -}}
{{- ternary .Release.Name (printf "%s-toolgate" .Release.Name) (contains "toolgate" .Release.Name) | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{- define "toolgate.selector" -}}
app.kubernetes.io/name: toolgate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "toolgate.labels" -}}
{{ include "toolgate.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* It ends in the labels, so that more can follow. */}}
{{- define "toolgate.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "toolgate.labels" . | nindent 2 }}
{{- end }}
