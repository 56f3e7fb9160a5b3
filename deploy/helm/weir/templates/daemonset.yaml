{{- $config := .Values.config }}
{{- $unreloadable := list (dig "capture" "loopback" list $config) (dig "sessions" "headers" list $config) }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "weir.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "weir.labels" . | nindent 6 }}
  # The new pod takes over from the old, so both run for a while. Neither has the host's network or ports.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {{- include "weir.labels" . | nindent 8 }}
      annotations:
        # Changes with the keys that need a restart, and so rolls them out.
        checksum/config: {{ toJson $unreloadable | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      # A pod's namespaces are reached through its processes.
      hostPID: true
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 15 }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      containers:
        - name: weir
          image: {{ include "weir.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --kubernetes
            - {{ print "--selector=" .Values.selector | quote }}
            - --config=/etc/weir/config/weir.yaml
            - --log-format=json
            - {{ print "--metrics=" .Values.metricsAddress | quote }}
            {{- if .Values.failClosed }}
            - --fail-closed
            {{- end }}
            {{- with .Values.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: metrics, containerPort: {{ splitList ":" .Values.metricsAddress | last }}}
          # The first attach of a full node keeps Weir busy, and killing it cuts every open stream.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            # The runtimes' profile forbids mounting, and looking into a process that has another profile.
            appArmorProfile: {type: Unconfined}
            # The type that privileged containers have. `container_t` may not use other pods' namespaces.
            seLinuxOptions: {type: spc_t}
            capabilities:
              drop: [ALL]
              add:
                - DAC_OVERRIDE # to list the sockets, and read the bundles, of another user's process
                - NET_ADMIN # to attach network programs
                - SYS_ADMIN # to load them, and to enter a pod's network namespace
                - SYS_PTRACE # to open that namespace, when its processes are another user's
                {{- if eq (dig "tls" "trust" "" $config) "inject" }}
                - CHOWN # to give the copy of a bundle its original's owner
                - SYS_CHROOT # to enter a container's mount namespace
                {{- end }}
          volumeMounts:
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            - {name: pins, mountPath: /sys/fs/bpf}
            - {name: state, mountPath: /var/lib/weir}
            - {name: config, mountPath: /etc/weir/config, readOnly: true}
            {{- if .Values.caSecret }}
            - {name: ca, mountPath: /etc/weir/ca, readOnly: true}
            {{- end }}
      volumes:
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        # Also without --fail-closed, to remove the pins of an earlier pod that had it.
        - {name: pins, hostPath: {path: /sys/fs/bpf, type: Directory}}
        - {name: state, hostPath: {path: /var/lib/weir, type: DirectoryOrCreate}}
        - {name: config, configMap: {name: {{ .Release.Name | quote }}}}
        {{- with .Values.caSecret }}
        - {name: ca, secret: {secretName: {{ quote . }}, defaultMode: 256}} # 0400
        {{- end }}
