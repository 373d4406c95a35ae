apiVersion: v2
name: metamirror
description: Mirrors Hermes topics on Kafka, with each message's id and timestamp moved into headers
type: application
version: 0.2.0
appVersion: 0.2.0
keywords: [kafka, hermes, mirror, migration]
