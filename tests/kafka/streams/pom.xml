<?xml version="1.0" encoding="UTF-8"?>
<!-- The jars of CountingStream.java. This release dies on offset metadata that is not its own. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>metamirror</groupId>
  <artifactId>test-streams</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-streams</artifactId>
      <version>2.8.2</version>
    </dependency>
  </dependencies>
</project>
