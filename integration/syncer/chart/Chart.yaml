apiVersion: v2
name: shop
description: What most charts have, for the syncer's tests
version: 1.0.0
