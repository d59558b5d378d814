# A team's PostgreSQL and Grafana. Set the passwords in the environment or in a .env file, then: docker compose up -d
name: profdb

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_DB: profdb
      POSTGRES_USER: profdb
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the role profdb}
      READER_PASSWORD: ${READER_PASSWORD:?choose a password for the read-only role profdb_reader}
    ports:
      - 127.0.0.1:5432:5432
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./dashboards/reader.sql:/docker-entrypoint-initdb.d/reader.sql:ro
    shm_size: 1gb
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, profdb, --dbname, profdb]
      interval: 5s
      timeout: 3s
      retries: 12

  grafana:
    image: grafana/grafana:11.6.0
    restart: unless-stopped
    depends_on:
      postgres:
        condition: service_healthy
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for Grafana's user admin}
      READER_PASSWORD: ${READER_PASSWORD}
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - grafana:/var/lib/grafana
      - ./dashboards/datasource.yml:/etc/grafana/provisioning/datasources/profdb.yml:ro
      - ./dashboards/provider.yml:/etc/grafana/provisioning/dashboards/profdb.yml:ro
      - ./dashboards/json:/etc/grafana/profdb:ro

volumes:
  postgres:
  grafana:
