variable "cluster_name" {
  description = "The EKS cluster, as in Handover's cluster_name."
  type        = string
}

variable "subnet_ids" {
  description = "Where the nodes run."
  type        = list(string)
}

variable "launch_template_id" {
  description = "A launch template whose instances join the cluster."
  type        = string
}

variable "launch_template_version" {
  description = "Changing it starts a refresh. A number, since Terraform sees no change behind $Latest or $Default."
  type        = number
}

variable "rollback_alarm" {
  description = "Handover's RollbackAlarm output, to cancel a refresh at its first bad launch instead of its third."
  type        = string
  default     = null
}
