apiVersion: 1
providers:
  - name: Specwatch
    folder: Specwatch
    type: file
    options:
      path: /generated/dashboards
