apiVersion: v2
name: toolgate
description: A tool-calling gateway. Bring a Redis, and a Secret with its URL and the gateway's keys.
type: application
version: 0.1.0
appVersion: "0.1.0"
