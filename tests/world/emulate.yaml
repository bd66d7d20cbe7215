# What .ci/emulate starts GitHub's stand-in with.
tokens:
  maintainer_token: {login: maintainer, scopes: [repo, user]}
  reporter_token: {login: reporter, scopes: [repo, user]}
  bisectbot_token: {login: bisectbot, scopes: [repo, user]}
github:
  users: [{login: maintainer}, {login: reporter}, {login: bisectbot}]
  repos: [{owner: maintainer, name: repo, auto_init: true}]
