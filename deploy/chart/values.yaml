# docs/helm.md explains these.

# Built from deploy/Dockerfile. Jobs get their agent from it too.
image:
  repository: ""
  tag: ""  # by default the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# The server's settings that are no secret, such as `store: s3://my-bucket/gridrun`.
settings: {}

# The settings that are: each from a Secret that exists. `key` defaults to the setting's name.
secrets: {}
#  database: {name: gridrun}
#  secret_key: {name: gridrun}
#  admin_key: {name: gridrun, key: first-key}

# More variables, such as AWS_REGION. These are written into the Deployment.
env: {}
# Secrets whose keys all become variables, such as the bucket's credentials.
envFromSecrets: []

jobs:
  # The server may start Jobs in these.
  namespaces: [gridrun-jobs]
  createNamespaces: true
  # Whoever can start a Job in a namespace can read its Secrets and volumes.
  allowServerNamespace: false

# For Experiments' logs, and for whichever of database, store and secret key is not given above.
persistence:
  size: 20Gi
  storageClass: ""
  existingClaim: ""

service:
  type: ClusterIP
  port: 8470
  annotations: {}

ingress:
  host: ""  # with none, there is no Ingress
  sessions: false  # serve Sessions' host names too, which takes a wildcard in DNS and the certificate
  className: ""
  tls: true
  tlsSecret: ""  # by default the controller's own certificate
  annotations: {}

serviceAccount:
  annotations: {}

resources:
  requests: {cpu: 250m, memory: 512Mi}

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
volumes: []
volumeMounts: []
