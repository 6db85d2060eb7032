{{- if .Values.ingress.host }}
{{- $hosts := list .Values.ingress.host }}
{{- if .Values.ingress.sessions }}
{{- $hosts = append $hosts (printf "*.%s" (default .Values.ingress.host .Values.settings.session_domain)) }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "gridrun.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gridrun.labels" . | nindent 4 }}
  {{- with .Values.ingress.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .Values.ingress.tls }}
  tls:
    - hosts: {{ toJson $hosts }}
      {{- with .Values.ingress.tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  {{- end }}
  rules:
    {{- range $hosts }}
    - host: {{ quote . }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "gridrun.name" $ }}
                port:
                  name: http
    {{- end }}
{{- end }}
