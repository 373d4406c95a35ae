# Kafka with generated traffic, metamirror, Prometheus and Grafana, for trying things out.
# Nothing asks for a password, so the ports are published on loopback only.
name: metamirror

x-kafka-image: &kafka-image apache/kafka:4.1.0

services:
  kafka:
    image: *kafka-image
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_LISTENERS: CONTAINERS://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: CONTAINERS://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTAINERS:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      timeout: 30s
      start_period: 60s

  traffic:
    image: *kafka-image
    init: true
    entrypoint: [bash, /traffic, "kafka:19092"]
    environment:
      KAFKA_HEAP_OPTS: -Xmx96m
    volumes: ["./traffic:/traffic:ro"]
    depends_on:
      kafka: { condition: service_healthy }

  metamirror:
    image: metamirror:0.2.0
    # No image is published, so none of that name may be pulled.
    pull_policy: build
    build:
      context: ../..
      args:
        METAMIRROR_COMMIT: ${METAMIRROR_COMMIT:-}
    command: [run, /etc/metamirror/topology.yaml, --listen, "0.0.0.0:9464"]
    ports: ["127.0.0.1:9464:9464"]
    environment:
      KAFKA_BROKERS: kafka:19092
    volumes: ["./topology.yaml:/etc/metamirror/topology.yaml:ro"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Shutdown takes at most 25 s.
    stop_grace_period: 35s
    depends_on:
      kafka: { condition: service_healthy }

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yaml:/etc/prometheus/alerts.yaml:ro

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/grafana/dashboards/operations.json
    volumes:
      - ../../grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ../../grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ../../grafana/operations.json:/var/lib/grafana/dashboards/operations.json:ro
      - ../../grafana/migration.json:/var/lib/grafana/dashboards/migration.json:ro
    depends_on: [prometheus]
