apiVersion: v2
name: weir
description: Shows and governs what the AI agents in labelled pods do on the network
version: 0.1.0
appVersion: 0.1.0
# The first with `appArmorProfile`.
kubeVersion: ">=1.30.0-0"
