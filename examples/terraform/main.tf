# A self-managed node group under Handover. Deploy Handover first, with discover_groups=true.

terraform {
  required_providers {
    aws = {
      source  = "registry.terraform.io/hashicorp/aws"
      version = ">= 6.0"
    }
  }
}

resource "aws_autoscaling_group" "nodes" {
  name_prefix         = "${var.cluster_name}-nodes-"
  min_size            = 3
  max_size            = 6
  vpc_zone_identifier = var.subnet_ids

  # The launch hook has already waited for the node to be healthy.
  default_instance_warmup = 30

  # Each new node enters service before an old one leaves, whoever starts the replacement.
  instance_maintenance_policy {
    min_healthy_percentage = 100
    max_healthy_percentage = 110
  }

  launch_template {
    id      = var.launch_template_id
    version = var.launch_template_version
  }

  tag {
    key                 = "node-handover/cluster"
    value               = var.cluster_name
    propagate_at_launch = false
  }

  tag {
    key                 = "kubernetes.io/cluster/${var.cluster_name}"
    value               = "owned"
    propagate_at_launch = true
  }

  # Declared here so that the first instances are gated too. Changing either replaces the group.
  initial_lifecycle_hook {
    name                 = "node-handover-launch"
    lifecycle_transition = "autoscaling:EC2_INSTANCE_LAUNCHING"
    heartbeat_timeout    = 1800
    default_result       = "ABANDON"
  }

  initial_lifecycle_hook {
    name                 = "node-handover-terminate"
    lifecycle_transition = "autoscaling:EC2_INSTANCE_TERMINATING"
    heartbeat_timeout    = 1800
    default_result       = "CONTINUE"
  }

  instance_refresh {
    strategy = "Rolling"

    preferences {
      # Without these, Terraform sends 90 and 100, which override the policy and terminate first.
      min_healthy_percentage = 100
      max_healthy_percentage = 110

      dynamic "alarm_specification" {
        for_each = var.rollback_alarm[*]

        content {
          alarms = [alarm_specification.value]
        }
      }
    }
  }

  # Terraform's own ten minutes are less than Handover allows a launch or a drain.
  wait_for_capacity_timeout = "20m"

  timeouts {
    delete = "2h"
  }

  lifecycle {
    create_before_destroy = true
  }
}
