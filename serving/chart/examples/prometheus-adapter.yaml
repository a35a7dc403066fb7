# Values for the prometheus-adapter chart. One rule serves every Specwatch release in the cluster.
rules:
  external:
    - seriesQuery: '{__name__="specwatch:scaling:ratio",namespace!=""}'
      resources:
        overrides:
          namespace: {resource: namespace}
      name: {matches: ".*", as: specwatch_scaling_ratio}
      metricsQuery: max by (namespace, deployment, signal) (<<.Series>>{<<.LabelMatchers>>})
