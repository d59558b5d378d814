apiVersion: 1
providers:
  - name: profdb
    folder: profdb
    type: file
    options:
      path: /etc/grafana/profdb
