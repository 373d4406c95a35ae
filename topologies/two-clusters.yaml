# Moves the topics of a Hermes group, and the consumer groups that read them, to a new cluster.
name: shop-mirror
kafka: # the old cluster, which holds the sources
  brokers: ${OLD_BROKERS:-old:9092}
target: # the new cluster; it takes no properties from `kafka`
  brokers: ${NEW_BROKERS:-new:9092}
  # properties_file: new-client.properties # a Java client's file, for TLS and SASL
  # schemas: { registry: http://new-registry:8081 } # its own registry, whose ids the mirrors then have
schemas:
  registry: ${SCHEMA_REGISTRY_URL:-http://localhost:8081}
topics: # for the topics that are created on the new cluster
  replication_factor: 3
  config: { min.insync.replicas: 2 }
groups:
  sync: '.*' # keep every group's position translated, in case the old cluster is lost
  exclude: 'console-consumer-.*' # these will never move, and must not hold the migration back
streams:
  - from_pattern: 'shop\..+'
    exclude: '.*\.internal'
    to: "{topic}.mirror" # "{topic}" would do here, unless Hermes is to write to the new cluster one day
    dead_letters: shop-mirror.dlq # one for all
