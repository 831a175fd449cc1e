# What deploy/ is tested against. `make test-deploy` creates it under build/deploy-tools.
channels: [conda-forge, nodefaults]
dependencies:
  - etcd
  - kubernetes-client=1.34
  - kubernetes-helm
  - kubernetes-server=1.34
  - nginx
  - prometheus
