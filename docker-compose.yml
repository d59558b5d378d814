# A team's PostgreSQL. Set the passwords in the environment or in a .env file, then: docker compose up -d
name: profdb

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_DB: profdb
      POSTGRES_USER: profdb
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the role profdb}
    ports:
      - 127.0.0.1:5432:5432
    volumes:
      - postgres:/var/lib/postgresql/data
    shm_size: 1gb
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, profdb, --dbname, profdb]
      interval: 5s
      timeout: 3s
      retries: 12

volumes:
  postgres:
