"""What the page may ask, by subject."""

from skysift.console.api import captures, exports, flying, maps, news, plans, review, start

ROUTES = [
    route
    for module in (news, start, maps, review, plans, flying, captures, exports)
    for route in module.ROUTES
]
