# SHIM
from bisectbot.builds.locate_build import given_repository as given_repository
from bisectbot.builds.locate_build import published_repository as published_repository
