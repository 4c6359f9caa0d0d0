apiVersion: v2
name: callgate
description: Callgate's replicas, and a namespace for their sandboxes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
