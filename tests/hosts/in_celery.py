from celery import Celery
from payer import serve, used_payer

app = Celery(broker="filesystem://")
app.conf.broker_transport_options = {"data_folder_in": "queue", "data_folder_out": "queue", "polling_interval": 0.05}
agent = used_payer()


@app.task(name="serve")
def task(order):
    serve(agent, order)
