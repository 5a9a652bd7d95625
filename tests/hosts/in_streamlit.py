import streamlit as st
from payer import payer, serve

from stateloop import tool


@tool(inline=True)
def remember(order: str):
    st.session_state["remembered"] = order


# Streamlit runs this file again, on a new thread, for each input. So each order has a new Agent.
if order := st.text_input("Order"):
    st.text(serve(payer(remember), order))
    st.text(f"Remembered {st.session_state.get('remembered')}.")
