{{- $name := include "gridrun.name" . }}
{{- range $namespace := .Values.jobs.namespaces }}
{{- if eq $namespace $.Release.Namespace }}
{{- if not $.Values.jobs.allowServerNamespace }}
{{- fail (printf "jobs.namespaces has the server's own, %s, where a Job could read the server's Secrets and volume. Name another, or set jobs.allowServerNamespace." $namespace) }}
{{- end }}
{{- else if $.Values.jobs.createNamespaces }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $namespace }}
  labels: {{- include "gridrun.labels" $ | nindent 4 }}
  annotations:
    # People keep their own claims in it.
    helm.sh/resource-policy: keep
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  labels: {{- include "gridrun.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, list, watch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  labels: {{- include "gridrun.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
{{ include "gridrun.subjects" $ }}
---
# For users' pods. No role is bound to it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}-job
  namespace: {{ quote $namespace }}
  labels: {{- include "gridrun.labels" $ | nindent 4 }}
automountServiceAccountToken: false
{{- end }}
