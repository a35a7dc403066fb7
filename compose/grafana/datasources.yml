apiVersion: 1
datasources:
  - name: Prometheus
    uid: specwatch-prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      timeInterval: 15s # the scrape interval, from which $__rate_interval follows

  - name: Specwatch audit
    uid: specwatch-audit
    type: grafana-postgresql-datasource
    url: postgres:5432
    user: specwatch_reader
    jsonData:
      database: specwatch
      sslmode: disable
      postgresVersion: 1500
      maxOpenConns: 10
    secureJsonData:
      password: $__file{/secrets/reader_password}
