// Sells the seats of a concert, and prints what came of each step.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/dynamodb/attributevalue"
	"github.com/aws/aws-sdk-go-v2/feature/dynamodb/expression"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
)

type Seat struct {
	Show   string  `dynamodbav:"show"`
	Number int     `dynamodbav:"seat"`
	Price  float64 `dynamodbav:"price,omitempty"`
	Holder string  `dynamodbav:"holder,omitempty"`
}

var (
	ctx      = context.Background()
	endpoint = config.WithBaseEndpoint(os.Getenv("AWS_ENDPOINT_URL"))
	client   = dynamodb.NewFromConfig(must(config.LoadDefaultConfig(ctx, endpoint)))
	table    = aws.String("seats")
)

func main() {
	_, err := client.DescribeTable(ctx, &dynamodb.DescribeTableInput{TableName: table})
	fmt.Println("no table yet:", as[*types.ResourceNotFoundException](err).ErrorCode())
	openSales()

	fmt.Println("ada books:", book("order-1", "ada", 2, 3))
	fmt.Println("ada retries:", book("order-1", "ada", 2, 3))
	err = book("order-1", "ada", 5)
	fmt.Println("ada reuses the token:", as[*types.IdempotentParameterMismatchException](err).ErrorCode())
	err = book("order-2", "bob", 4, 3)
	for _, reason := range as[*types.TransactionCanceledException](err).CancellationReasons {
		fmt.Println("bob is refused:", *reason.Code, seats(reason.Item))
	}
	listFreeSeats()

	sold := must(client.ExecuteStatement(ctx, &dynamodb.ExecuteStatementInput{
		Statement:  aws.String(`SELECT * FROM seats WHERE "show" = ? AND holder = ? ORDER BY seat DESC`),
		Parameters: must(attributevalue.MarshalList([]any{"gala", "ada"})),
	}))
	fmt.Println("sold:", seats(sold.Items...))
}

func openSales() {
	must(client.CreateTable(ctx, &dynamodb.CreateTableInput{
		TableName:   table,
		BillingMode: types.BillingModePayPerRequest,
		AttributeDefinitions: []types.AttributeDefinition{
			{AttributeName: aws.String("show"), AttributeType: types.ScalarAttributeTypeS},
			{AttributeName: aws.String("seat"), AttributeType: types.ScalarAttributeTypeN},
		},
		KeySchema: []types.KeySchemaElement{
			{AttributeName: aws.String("show"), KeyType: types.KeyTypeHash},
			{AttributeName: aws.String("seat"), KeyType: types.KeyTypeRange},
		},
	}))
	waiter := dynamodb.NewTableExistsWaiter(client)
	must(waiter.WaitForOutput(ctx, &dynamodb.DescribeTableInput{TableName: table}, time.Minute))

	var puts []types.WriteRequest
	for number := 1; number <= 5; number++ {
		item := must(attributevalue.MarshalMap(Seat{Show: "gala", Number: number, Price: 19.5}))
		puts = append(puts, types.WriteRequest{PutRequest: &types.PutRequest{Item: item}})
	}
	requests := map[string][]types.WriteRequest{*table: puts}
	must(client.BatchWriteItem(ctx, &dynamodb.BatchWriteItemInput{RequestItems: requests}))
}

// book takes all of the seats or none.
func book(token, holder string, numbers ...int) error {
	take := must(expression.NewBuilder().
		WithCondition(expression.Name("holder").AttributeNotExists()).
		WithUpdate(expression.Set(expression.Name("holder"), expression.Value(holder))).
		Build())
	request := dynamodb.TransactWriteItemsInput{ClientRequestToken: &token}
	for _, number := range numbers {
		key := must(attributevalue.MarshalMap(Seat{Show: "gala", Number: number}))
		request.TransactItems = append(request.TransactItems, types.TransactWriteItem{Update: &types.Update{
			TableName:                           table,
			Key:                                 key,
			ConditionExpression:                 take.Condition(),
			UpdateExpression:                    take.Update(),
			ExpressionAttributeNames:            take.Names(),
			ExpressionAttributeValues:           take.Values(),
			ReturnValuesOnConditionCheckFailure: types.ReturnValuesOnConditionCheckFailureAllOld,
		}})
	}
	_, err := client.TransactWriteItems(ctx, &request)
	return err
}

func listFreeSeats() {
	free := must(expression.NewBuilder().
		WithKeyCondition(expression.Key("show").Equal(expression.Value("gala"))).
		WithFilter(expression.Name("holder").AttributeNotExists()).
		Build())
	pages := dynamodb.NewQueryPaginator(client, &dynamodb.QueryInput{
		TableName:                 table,
		KeyConditionExpression:    free.KeyCondition(),
		FilterExpression:          free.Filter(),
		ExpressionAttributeNames:  free.Names(),
		ExpressionAttributeValues: free.Values(),
		Limit:                     aws.Int32(3),
	})
	for pages.HasMorePages() {
		fmt.Println("free:", seats(must(pages.NextPage(ctx)).Items...))
	}
}

func seats(items ...map[string]types.AttributeValue) (all []Seat) {
	if err := attributevalue.UnmarshalListOfMaps(items, &all); err != nil {
		panic(err)
	}
	return all
}

func as[E error](err error) (typed E) {
	if !errors.As(err, &typed) {
		panic(fmt.Sprintf("expected %T, got %v", typed, err))
	}
	return typed
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
