import com.amazonaws.services.dynamodbv2.streamsadapter.AmazonDynamoDBStreamsAdapterClient;
import com.amazonaws.services.dynamodbv2.streamsadapter.StreamsSchedulerFactory;
import com.amazonaws.services.dynamodbv2.streamsadapter.model.DynamoDBStreamsProcessRecordsInput;
import com.amazonaws.services.dynamodbv2.streamsadapter.polling.DynamoDBStreamsPollingConfig;
import com.amazonaws.services.dynamodbv2.streamsadapter.processor.DynamoDBStreamsShardRecordProcessor;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import software.amazon.awssdk.auth.credentials.*;
import software.amazon.awssdk.awscore.client.builder.AwsClientBuilder;
import software.amazon.awssdk.regions.Region;
import software.amazon.awssdk.services.cloudwatch.CloudWatchAsyncClient;
import software.amazon.awssdk.services.dynamodb.DynamoDbAsyncClient;
import software.amazon.awssdk.services.dynamodb.streams.DynamoDbStreamsClient;
import software.amazon.kinesis.common.*;
import software.amazon.kinesis.exceptions.*;
import software.amazon.kinesis.lifecycle.events.*;
import software.amazon.kinesis.metrics.NullMetricsFactory;
import software.amazon.kinesis.processor.RecordProcessorCheckpointer;

/** Usage: ENDPOINT STREAM_ARN. Prints each record that KCL delivers, as a line of JSON, until killed. */
public class Worker {
    public static void main(String[] arguments) throws Exception {
        var endpoint = URI.create(arguments[0]);
        var streams = new AmazonDynamoDBStreamsAdapterClient(
                client(DynamoDbStreamsClient.builder(), endpoint), Region.US_EAST_1);
        var tracker = StreamsSchedulerFactory.createSingleStreamTracker(
                arguments[1],
                InitialPositionInStreamExtended.newInitialPosition(InitialPositionInStream.TRIM_HORIZON));
        var configs = new ConfigsBuilder(
                tracker, "leases", streams, client(DynamoDbAsyncClient.builder(), endpoint),
                client(CloudWatchAsyncClient.builder(), endpoint), "worker", Printer::new);

        var leases = configs.leaseManagementConfig()
                .failoverTimeMillis(60_000) // A lease lost on a busy machine would repeat records.
                .leaseAssignmentIntervalMillis(200L)
                .shardSyncIntervalMillis(0);
        // Otherwise KCL asks the EC2 metadata address what kind of machine this is.
        leases.workerUtilizationAwareAssignmentConfig()
                .disableWorkerMetrics(true)
                .workerMetricsReporterFreqInMillis(1000);
        var scheduler = StreamsSchedulerFactory.createScheduler(
                configs.checkpointConfig(),
                configs.coordinatorConfig()
                        .parentShardPollIntervalMillis(100)
                        .shardConsumerDispatchPollIntervalMillis(50),
                leases,
                configs.lifecycleConfig().taskBackoffTimeMillis(100),
                configs.metricsConfig().metricsFactory(new NullMetricsFactory()),
                configs.processorConfig(),
                configs.retrievalConfig().retrievalSpecificConfig(
                        new DynamoDBStreamsPollingConfig(streams).idleTimeBetweenReadsInMillis(100)),
                streams);

        // run() would take these steps itself, but after sleeps of up to 40 s that have no setting.
        scheduler.leaseCoordinator().initialize();
        scheduler.leaseRefresher().createLeaseOwnerToLeaseKeyIndexIfNotExists();
        scheduler.leaseRefresher().waitUntilLeaseOwnerToLeaseKeyIndexExists(1, 60);
        scheduler.shardSyncTaskManagerProvider().apply(tracker.streamConfigList().get(0)).callShardSyncTask();
        scheduler.run();
    }

    static <B extends AwsClientBuilder<B, C>, C> C client(B builder, URI endpoint) {
        return builder.endpointOverride(endpoint)
                .region(Region.US_EAST_1)
                .credentialsProvider(StaticCredentialsProvider.create(AwsBasicCredentials.create("any", "any")))
                .build();
    }

    static class Printer implements DynamoDBStreamsShardRecordProcessor {
        public void processRecords(DynamoDBStreamsProcessRecordsInput input) {
            for (var record : input.records()) {
                System.out.println(StandardCharsets.UTF_8.decode(record.data()));
            }
            checkpoint(input.checkpointer());
        }

        public void shardEnded(ShardEndedInput input) {
            checkpoint(input.checkpointer());
        }

        public void initialize(InitializationInput input) {}

        public void leaseLost(LeaseLostInput input) {}

        public void shutdownRequested(ShutdownRequestedInput input) {}

        static void checkpoint(RecordProcessorCheckpointer checkpointer) {
            try {
                checkpointer.checkpoint();
            } catch (InvalidStateException | ShutdownException error) {
                throw new IllegalStateException(error);
            }
        }
    }
}
