# Plans against a mock, so it needs no AWS account.
mock_provider "aws" {}

variables {
  cluster_name            = "shop"
  subnet_ids              = ["subnet-0123456789abcdef0"]
  launch_template_id      = "lt-0123456789abcdef0"
  launch_template_version = 7
}

run "the_alarm_is_optional" {
  command = plan

  assert {
    condition     = length(aws_autoscaling_group.nodes.instance_refresh[0].preferences[0].alarm_specification) == 0
    error_message = "The refresh watches an alarm that nobody gave."
  }
}

run "the_refresh_watches_the_given_alarm" {
  command = plan

  variables {
    rollback_alarm = "rollback"
  }

  assert {
    condition     = one(aws_autoscaling_group.nodes.instance_refresh[0].preferences[0].alarm_specification[0].alarms) == "rollback"
    error_message = "The refresh does not watch the alarm."
  }
}
