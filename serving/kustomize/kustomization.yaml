# Adds the tap and a collector to each Deployment or StatefulSet that has the label
# specwatch.dev/inject: "true". The engine must be its first container. See docs/fleet.md.
#
# A patch finds a container only by its name, so the engine bears one of ours until the last step.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment|StatefulSet, labelSelector: specwatch.dev/inject=true}
    path: sidecar.yaml
  - target: {kind: Deployment|StatefulSet, labelSelector: specwatch.dev/inject=true}
    patch: |
      - {op: copy, from: /metadata/name, path: /spec/template/metadata/annotations/specwatch.dev~1workload}
      - {op: copy, from: /spec/template/spec/containers/0, path: /spec/template/spec/initContainers/0}
      - {op: replace, path: /spec/template/spec/initContainers/0/name, value: specwatch-pythonpath}
      - {op: add, path: /spec/template/spec/initContainers/0/volumeMounts, value: []}
      - {op: move, from: /spec/template/spec/containers/0/name, path: /spec/template/metadata/annotations/specwatch.dev~1container}
      - {op: add, path: /spec/template/spec/containers/0/name, value: specwatch-engine}
  - target: {kind: Deployment|StatefulSet, labelSelector: specwatch.dev/inject=true}
    path: engine.yaml
replacements:
  # A replacement must match something, so it matches SPECWATCH_TAP too, which is set after it.
  - sourceValue: specwatch_tap
    targets:
      - select: {kind: Deployment, labelSelector: specwatch.dev/inject=true}
        fieldPaths: ["spec.template.spec.containers.0.env.[name=^(VLLM_PLUGINS|SPECWATCH_TAP)$].value"]
        options: {delimiter: ",", index: -1}
      - select: {kind: StatefulSet, labelSelector: specwatch.dev/inject=true}
        fieldPaths: ["spec.template.spec.containers.0.env.[name=^(VLLM_PLUGINS|SPECWATCH_TAP)$].value"]
        options: {delimiter: ",", index: -1}
transformers:
  - |
    apiVersion: builtin
    kind: PatchTransformer
    metadata: {name: specwatch-last}
    target: {kind: Deployment|StatefulSet, labelSelector: specwatch.dev/inject=true}
    patch: |
      - {op: test, path: /spec/template/spec/containers/0/env/0/name, value: SPECWATCH_TAP}
      - {op: replace, path: /spec/template/spec/containers/0/env/0/value, value: /run/specwatch/tap.sock}
      - {op: move, from: /spec/template/metadata/annotations/specwatch.dev~1container, path: /spec/template/spec/containers/0/name}
