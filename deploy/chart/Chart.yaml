apiVersion: v2
name: gridrun
description: The shared server of gridrun, a platform for training ML models
type: application
version: 0.1.0
appVersion: 0.1.0
