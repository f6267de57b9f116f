import static software.amazon.awssdk.enhanced.dynamodb.model.QueryConditional.keyEqualTo;
import static software.amazon.awssdk.services.dynamodb.model.AttributeValue.fromN;
import static software.amazon.awssdk.services.dynamodb.model.AttributeValue.fromS;

import java.net.URI;
import java.util.List;
import software.amazon.awssdk.enhanced.dynamodb.*;
import software.amazon.awssdk.enhanced.dynamodb.extensions.annotations.DynamoDbVersionAttribute;
import software.amazon.awssdk.enhanced.dynamodb.mapper.annotations.*;
import software.amazon.awssdk.enhanced.dynamodb.model.WriteBatch;
import software.amazon.awssdk.services.dynamodb.DynamoDbClient;
import software.amazon.awssdk.services.dynamodb.model.*;

/** Moves money between accounts, and prints what came of each step. */
public class Bank {
    static final DynamoDbClient client =
            DynamoDbClient.builder().endpointOverride(URI.create(System.getenv("AWS_ENDPOINT_URL"))).build();
    static final DynamoDbEnhancedClient enhanced =
            DynamoDbEnhancedClient.builder().dynamoDbClient(client).build();
    static final DynamoDbTable<Account> accounts =
            enhanced.table("accounts", TableSchema.fromBean(Account.class));

    public static void main(String[] arguments) {
        accounts.createTable();
        var created = client.waiter().waitUntilTableExists(request -> request.tableName("accounts"));
        var table = created.matched().response().orElseThrow().table();
        print("created", table.tableStatus() + " " + table.localSecondaryIndexes().get(0).indexName());

        for (var owner : List.of("ada", "bob", "cy")) {
            var account = new Account();
            account.setBranch("north");
            account.setOwner(owner);
            accounts.putItem(account.credited(100));
        }
        var stale = load("bob");
        transfer(load("ada"), load("bob"), 30);
        try {
            transfer(load("cy"), stale, 5);
        } catch (TransactionCanceledException error) {
            var reasons = error.cancellationReasons().stream().map(CancellationReason::code);
            print("stale transfer", reasons.toList());
        }
        var richestFirst = accounts.index("by-balance").query(query -> query
                .queryConditional(keyEqualTo(key -> key.partitionValue("north")))
                .scanIndexForward(false)
                .consistentRead(true)
                .limit(2));
        richestFirst.forEach(page -> print("page", page.items()));

        client.executeTransaction(request -> request.transactStatements(fee("ada"), fee("bob")));
        var charged = client.executeStatement(request -> request
                .statement("SELECT balance FROM accounts WHERE branch = ? AND balance <> 100")
                .parameters(fromS("north")));
        print("after fees", charged.items().stream().map(item -> item.get("balance").n()).toList());
        try {
            client.executeStatement(request ->
                    request.statement("INSERT INTO accounts VALUE {'branch': 'north', 'owner': 'ada'}"));
        } catch (DuplicateItemException error) {
            print("second ada", error.awsErrorDetails().errorCode());
        }

        var closing = WriteBatch.builder(Account.class).mappedTableResource(accounts);
        accounts.scan().items().forEach(closing::addDeleteItem);
        enhanced.batchWriteItem(request -> request.addWriteBatch(closing.build()));
        print("left", accounts.scan().items().stream().count());
        accounts.deleteTable();
        client.waiter().waitUntilTableNotExists(request -> request.tableName("accounts"));
    }

    static Account load(String owner) {
        return accounts.getItem(Key.builder().partitionValue("north").sortValue(owner).build());
    }

    /** The version attribute makes each update conditional. */
    static void transfer(Account from, Account to, int amount) {
        enhanced.transactWriteItems(request -> request
                .addUpdateItem(accounts, from.credited(-amount))
                .addUpdateItem(accounts, to.credited(amount)));
    }

    static ParameterizedStatement fee(String owner) {
        return ParameterizedStatement.builder()
                .statement("UPDATE accounts SET balance = balance - ? WHERE branch = 'north' AND owner = ?")
                .parameters(fromN("1"), fromS(owner))
                .build();
    }

    static void print(String step, Object outcome) {
        System.out.println(step + ": " + outcome);
    }

    @DynamoDbBean
    public static class Account {
        private String branch, owner;
        private int balance;
        private Long version;

        @DynamoDbPartitionKey
        public String getBranch() { return branch; }
        public void setBranch(String value) { branch = value; }

        @DynamoDbSortKey
        public String getOwner() { return owner; }
        public void setOwner(String value) { owner = value; }

        @DynamoDbSecondarySortKey(indexNames = "by-balance")
        public int getBalance() { return balance; }
        public void setBalance(int value) { balance = value; }

        @DynamoDbVersionAttribute
        public Long getVersion() { return version; }
        public void setVersion(Long value) { version = value; }

        Account credited(int amount) {
            balance += amount;
            return this;
        }

        @Override
        public String toString() { return owner + " " + balance + " v" + version; }
    }
}
