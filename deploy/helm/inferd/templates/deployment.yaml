{{- $gpu := include "inferd.gpuResource" . }}
{{- $scheme := empty .Values.tlsSecret | ternary "HTTP" "HTTPS" }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "inferd.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  progressDeadlineSeconds: {{ .Values.progressDeadlineSeconds }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {{ toJson .Values.rollingUpdate }}
  selector:
    matchLabels: {{- include "inferd.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "inferd.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drain.delaySeconds .Values.drain.timeoutSeconds 10 }}
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        supplementalGroups: {{ toJson .Values.gpu.groups }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: inferd
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --model-repository={{ empty .Values.models.volume | ternary "/opt/inferd/share/models" "/models" }}
            - {{ print "--address=" .Values.address | quote }}
            {{- if gt (int .Values.gpu.count) 1 }}
            - --device={{ until (int .Values.gpu.count) | join "," }}
            {{- end }}
            - --exit-timeout-secs={{ .Values.drain.timeoutSeconds }}
            {{- if .Values.tokenSecret }}
            - --token-file=/secrets/token/token
            {{- end }}
            {{- if .Values.tlsSecret }}
            - --tls-cert=/secrets/tls/tls.crt
            - --tls-key=/secrets/tls/tls.key
            {{- end }}
            {{- range .Values.args }}
            - {{ quote . }}
            {{- end }}
          env: {{ toJson .Values.env }}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          {{- /* inferd is live while its models load, so a slow load is never killed. */}}
          startupProbe:
            httpGet: {path: /v2/health/live, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            preStop:
              sleep: {seconds: {{ .Values.drain.delaySeconds }}}
          resources:
            requests: {{ toJson .Values.resources.requests }}
            limits: {{ merge (dict $gpu .Values.gpu.count) .Values.resources.limits | toJson }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: scratch, mountPath: /var/tmp}
            {{- if .Values.models.volume }}
            - {name: models, mountPath: /models, readOnly: true, subPath: {{ quote .Values.models.subPath }}}
            {{- end }}
            {{- if .Values.tokenSecret }}
            - {name: token, mountPath: /secrets/token, readOnly: true}
            {{- end }}
            {{- if .Values.tlsSecret }}
            - {name: tls, mountPath: /secrets/tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: scratch, emptyDir: {}}
        - {{ merge (dict "name" "cache") (.Values.cache.volume | default (dict "emptyDir" dict)) | toJson }}
        {{- with .Values.models.volume }}
        - {{ merge (dict "name" "models") . | toJson }}
        {{- end }}
        {{- with .Values.tokenSecret }}
        - {name: token, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with .Values.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      affinity: {{ toJson .Values.affinity }}
      tolerations: {{ append .Values.tolerations (dict "key" $gpu "operator" "Exists" "effect" "NoSchedule") | toJson }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "inferd.selector" . | nindent 14 }}
