{{- $name := include "gridrun.name" . }}
{{- $url := include "gridrun.publicUrl" . | default (include "gridrun.serviceUrl" .) }}
{{- $settings := dict "host" "0.0.0.0" "port" "8470" "data_dir" "/data/grid/shared" "agent_image" (include "gridrun.image" .) }}
{{- $settings = mergeOverwrite $settings (.Values.settings | default dict) (dict "url" $url) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gridrun.labels" . | nindent 4 }}
spec:
  # One server owns a database, and a second is refused.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels: {{- include "gridrun.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "gridrun.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      # A Service called grid-server would set GRID_SERVER_PORT.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # Or each start would wait for a walk over all logs, which opens them to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
        - name: server
          image: {{ include "gridrun.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [grid, server, start, --foreground]
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            {{- range $setting, $value := $settings }}
            - name: GRID_SERVER_{{ upper $setting }}
              value: {{ include "gridrun.literal" $value }}
            {{- end }}
            {{- range $setting, $secret := .Values.secrets }}
            - name: GRID_SERVER_{{ upper $setting }}
              valueFrom:
                secretKeyRef:
                  name: {{ quote $secret.name }}
                  key: {{ $secret.key | default $setting | quote }}
            {{- end }}
            {{- range $variable, $value := .Values.env }}
            {{- if regexMatch "^GRID_SERVER_" $variable }}
            {{- fail (printf "env.%s is a setting of the server. Give it under settings or secrets." $variable) }}
            {{- else if regexMatch "(?i)(SECRET|PASSWORD|TOKEN|_KEY|CONNECTION_STRING)$" $variable }}
            {{- fail (printf "env.%s would be written into the Deployment. Put it in a Secret, and name that in envFromSecrets." $variable) }}
            {{- end }}
            - name: {{ quote $variable }}
              value: {{ include "gridrun.literal" $value }}
            {{- end }}
          {{- with .Values.envFromSecrets }}
          envFrom:
            {{- range . }}
            - secretRef:
                name: {{ quote . }}
            {{- end }}
          {{- end }}
          ports:
            - name: http
              containerPort: 8470
          # It listens only after its migrations, which get half an hour.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            periodSeconds: 2
            failureThreshold: 900
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            periodSeconds: 20
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
            periodSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: {{ .Values.persistence.existingClaim | default $name | quote }}
        - name: tmp
          emptyDir: {}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
