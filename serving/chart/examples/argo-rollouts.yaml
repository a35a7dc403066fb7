# A canary rollout of the release `chat`, which goes on only if `specwatch gate` passes.
# Argo Rollouts takes the pod template from the chart's Deployment. Set engine.rollout to `chat`.
# That ends the Deployment's own pods, so on a release that is serving, apply this file first and
# wait until the Rollout's pods are ready.
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata:
  name: chat
spec:
  replicas: 10  # leave this out under an autoscaler
  progressDeadlineSeconds: 2400
  workloadRef: {apiVersion: apps/v1, kind: Deployment, name: chat-specwatch-engine}
  selector:
    matchLabels:
      app.kubernetes.io/name: specwatch
      app.kubernetes.io/instance: chat
      app.kubernetes.io/component: engine
  strategy:
    canary:
      stableService: chat-stable
      canaryService: chat-canary
      maxUnavailable: 0
      maxSurge: 1
      steps:
        - setWeight: 10
        - analysis:
            templates: [{templateName: specwatch-gate}]
        - setWeight: 50
        - pause: {duration: 10m}
---
# Argo Rollouts narrows these two Services to the old pods and to the new.
apiVersion: v1
kind: Service
metadata:
  name: chat-stable
spec:
  sessionAffinity: ClientIP
  selector:
    app.kubernetes.io/instance: chat
    app.kubernetes.io/component: engine
  ports: [{name: admin, port: 8101}]
---
apiVersion: v1
kind: Service
metadata:
  name: chat-canary
spec:
  sessionAffinity: ClientIP
  selector:
    app.kubernetes.io/instance: chat
    app.kubernetes.io/component: engine
  ports: [{name: admin, port: 8101}]
---
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata:
  name: specwatch-gate
spec:
  metrics:
    - name: gate
      provider:
        job:
          spec:
            backoffLimit: 3  # only "cannot tell" is tried again
            podFailurePolicy:
              rules:
                - action: FailJob
                  onExitCodes: {operator: In, values: [1, 2]}
            template:
              metadata:
                labels: {app.kubernetes.io/name: specwatch}  # the network policy lets these in
              spec:
                restartPolicy: Never
                enableServiceLinks: false
                securityContext:
                  runAsNonRoot: true
                  seccompProfile: {type: RuntimeDefault}
                containers:
                  - name: gate
                    image: specwatch:0.1.0
                    # This judges one pod of each version. To judge them all, name the versions:
                    # --monitor=http://chat-specwatch-monitor:8102 --stable=VERSION --canary=VERSION
                    args:
                      - gate
                      - --stable=http://chat-stable:8101
                      - --canary=http://chat-canary:8101
                      - --max-loss=0.05
                      - --max-slowdown=0.1
                    env:
                      - name: SPECWATCH_ADMIN_TOKEN
                        valueFrom:
                          secretKeyRef: {name: chat-specwatch-tokens, key: admin}
                      - name: SPECWATCH_READ_TOKEN  # for --monitor
                        valueFrom:
                          secretKeyRef: {name: chat-specwatch-tokens, key: read}
                    securityContext:
                      allowPrivilegeEscalation: false
                      capabilities: {drop: [ALL]}
