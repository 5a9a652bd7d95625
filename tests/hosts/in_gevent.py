# ruff: noqa: E402
from gevent import monkey

monkey.patch_all()

import sys

import django
from django.conf import settings
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.db import connection
from django.http import HttpResponse
from django.urls import path
from gevent.pywsgi import WSGIServer
from payer import payer, serve

settings.configure(
    ALLOWED_HOSTS=["127.0.0.1"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "django.db"}},
    DEBUG_PROPAGATE_EXCEPTIONS=True,
    INSTALLED_APPS=["django.contrib.contenttypes"],
    ROOT_URLCONF=__name__,
)
django.setup()
call_command("migrate", verbosity=0)

from django.contrib.contenttypes.models import ContentType


def query(order: str):
    ContentType.objects.filter(model=order).count()
    connection.close()  # Django does this itself only for a request's own thread.


agent = payer(query)


def view(request, order):
    query(order)
    answer = serve(agent, order)
    query(order)
    return HttpResponse(answer)


urlpatterns = [path("<order>", view)]
WSGIServer(("127.0.0.1", int(sys.argv[1])), get_wsgi_application()).serve_forever()
