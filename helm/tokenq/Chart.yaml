apiVersion: v2
name: tokenq
description: tokenq's workers, gateway, archiver and Flower, on your Redis and PostgreSQL
version: 0.1.0
appVersion: 0.1.0
