import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;

/**
 * A Kafka Streams application that prints the keys of a topic, and commits and ends after COUNT.
 * Arguments: BROKERS GROUP TOPIC COUNT STATE_DIRECTORY
 */
public class CountingStream {
    public static void main(String[] arguments) throws InterruptedException {
        var config = new Properties();
        config.put("bootstrap.servers", arguments[0]);
        config.put("application.id", arguments[1]);
        config.put("state.dir", arguments[4]);
        // Streams does not leave its group when it closes.
        config.put("session.timeout.ms", 3000);
        config.put("heartbeat.interval.ms", 500);

        var left = new CountDownLatch(Integer.parseInt(arguments[3]));
        var builder = new StreamsBuilder();
        builder.stream(arguments[2], Consumed.with(Serdes.String(), Serdes.ByteArray())).foreach((key, value) -> {
            System.out.println(key);
            left.countDown();
        });
        var streams = new KafkaStreams(builder.build(), config);
        streams.setUncaughtExceptionHandler((Thread thread, Throwable error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        streams.start();
        left.await();
        streams.close();
    }
}
