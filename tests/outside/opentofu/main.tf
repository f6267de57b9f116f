terraform {
  required_providers {
    aws = { source = "registry.terraform.io/hashicorp/aws" }
  }
}

variable "stream_arn" {}
variable "batch_size" { default = 10 }

# The endpoint, the region and the key come from the environment, as `streamdb env` sets it.
provider "aws" {
  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_requesting_account_id  = true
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
  tags                           = { team = "orders" }
  environment { variables = { COLOUR = "red" } }
}

resource "aws_lambda_event_source_mapping" "orders" {
  event_source_arn        = var.stream_arn
  function_name           = aws_lambda_function.watcher.arn
  starting_position       = "TRIM_HORIZON"
  batch_size              = var.batch_size
  maximum_retry_attempts  = 2
  function_response_types = ["ReportBatchItemFailures"]
  tags                    = { team = "orders" }
  filter_criteria {
    filter { pattern = jsonencode({ eventName = ["INSERT"] }) }
  }
}
