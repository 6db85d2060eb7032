{{/* Short enough for a suffix, in the 63 characters of a DNS label. */}}
{{- define "gridrun.name" -}}
{{- $name := ternary .Release.Name (printf "gridrun-%s" .Release.Name) (hasPrefix "gridrun" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 58 | trimSuffix "-" -}}
{{- end -}}

{{- define "gridrun.selector" -}}
app.kubernetes.io/name: gridrun
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "gridrun.labels" -}}
{{ include "gridrun.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "gridrun.image" -}}
{{- $advice := "There is no public image. Build deploy/Dockerfile, push it, and set image.repository." -}}
{{- required $advice .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion -}}
{{- end -}}

{{- define "gridrun.serviceUrl" -}}
http://{{ include "gridrun.name" . }}.{{ .Release.Namespace }}.svc:{{ .Values.service.port }}
{{- end -}}

{{/* Empty if the chart knows of no address outside the cluster. */}}
{{- define "gridrun.publicUrl" -}}
{{- if (.Values.settings).url -}}
{{ .Values.settings.url }}
{{- else if .Values.ingress.host -}}
{{ ternary "https" "http" .Values.ingress.tls }}://{{ .Values.ingress.host }}
{{- end -}}
{{- end -}}

{{/* Kubernetes would expand $(NAME) in a variable's value. */}}
{{- define "gridrun.literal" -}}
{{ toString . | replace "$" "$$" | quote }}
{{- end -}}

{{- define "gridrun.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "gridrun.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end -}}
