apiVersion: v2
name: virtualcluster
description: Hard multi-tenancy for Kubernetes. Each tenant gets a real control plane; pods run on one shared cluster.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
