apiVersion: 1
datasources:
  - name: profdb
    uid: profdb
    type: postgres
    url: postgres:5432
    user: profdb_reader
    isDefault: true
    jsonData:
      database: profdb
      sslmode: disable
      postgresVersion: 1500
    secureJsonData:
      password: $READER_PASSWORD
