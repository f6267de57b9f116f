terraform {
  required_providers {
    aws = { source = "registry.terraform.io/hashicorp/aws" }
  }
}

variable "batch_size" { default = 10 }
variable "team" { default = "orders" }
variable "table_class" { default = "STANDARD" }
variable "indexed" {
  type    = list(string)
  default = ["customer"]
}

# The endpoint, the region and the key come from the environment, as `streamdb env` sets it.
provider "aws" {
  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_requesting_account_id  = true
}

resource "aws_dynamodb_table" "orders" {
  name             = "orders"
  billing_mode     = "PAY_PER_REQUEST"
  table_class      = var.table_class
  hash_key         = "pk"
  range_key        = "sk"
  stream_enabled   = true
  stream_view_type = "NEW_AND_OLD_IMAGES"
  tags             = { team = var.team }

  dynamic "attribute" {
    for_each = concat(["pk", "sk", "placed"], var.indexed)
    content {
      name = attribute.value
      type = "S"
    }
  }

  dynamic "global_secondary_index" {
    for_each = var.indexed
    content {
      name            = "by-${global_secondary_index.value}"
      hash_key        = global_secondary_index.value
      range_key       = "placed"
      projection_type = "ALL"
    }
  }

  local_secondary_index {
    name               = "by-placed"
    range_key          = "placed"
    projection_type    = "INCLUDE"
    non_key_attributes = ["total"]
  }

  ttl {
    enabled        = true
    attribute_name = "expires"
  }
}

resource "aws_lambda_function" "watcher" {
  function_name                  = "watcher"
  role                           = "arn:aws:iam::000000000000:role/any"
  runtime                        = "python3.12"
  handler                        = "app.handler"
  filename                       = "code.zip"
  source_code_hash               = filebase64sha256("code.zip")
  reserved_concurrent_executions = 4
  timeout                        = var.batch_size
  tags                           = { team = var.team }
  environment { variables = { COLOUR = "red" } }
}

resource "aws_lambda_event_source_mapping" "orders" {
  event_source_arn        = aws_dynamodb_table.orders.stream_arn
  function_name           = aws_lambda_function.watcher.arn
  starting_position       = "TRIM_HORIZON"
  batch_size              = var.batch_size
  maximum_retry_attempts  = 2
  function_response_types = ["ReportBatchItemFailures"]
  tags                    = { team = var.team }
  filter_criteria {
    filter { pattern = jsonencode({ eventName = ["INSERT"] }) }
  }
}
