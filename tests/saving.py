"""One history in each form in which people save it, written by the real libraries."""

import io
import json
import pickle
from collections import defaultdict

import numpy as np
import openpyxl
import pandas as pd
import yaml

LOSSES, VALIDATED = [0.90625, 0.71875, 0.5625, 0.53125, 0.4375], [1.0625, 0.8125, 0.75, 0.78125, 0.6875]
HISTORY = {"loss": LOSSES, "val_loss": VALIDATED}
BOTH = {key: list(enumerate(values)) for key, values in HISTORY.items()}
ONE = {"train_loss": BOTH["loss"]}
FRAME = pd.DataFrame({"epoch": range(5), **HISTORY})


class History:
    """Like Keras' own, which holds its lists in an attribute."""

    def __init__(self):
        self.history, self.model = HISTORY, None


def written(save, *arguments, **keywords):
    save(stream := io.BytesIO(), *arguments, **keywords)
    return stream.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return written(book.save)


ROWS = [list(FRAME), *FRAME.to_numpy().tolist()]
SAVED = {
    "train_loss.npy": (written(np.save, np.array(LOSSES, dtype=np.float32)), ONE),
    "history.npy": (written(np.save, HISTORY), BOTH),
    "losses.npy": (
        written(np.save, np.array([LOSSES, VALIDATED]).T),
        {"losses/0": BOTH["loss"], "losses/1": BOTH["val_loss"]},
    ),
    "run.npz": (written(np.savez_compressed, **HISTORY), BOTH),
    "resnet.pkl": (pickle.dumps(HISTORY), BOTH),
    "trainHistoryDict": (pickle.dumps(defaultdict(list, HISTORY), protocol=2), BOTH),
    "object.pickle": (pickle.dumps(History()), BOTH),
    "arrays.p": (pickle.dumps({key: np.array(values) for key, values in HISTORY.items()}, protocol=5), BOTH),
    "train_loss.pkl": (pickle.dumps(list(map(np.float32, LOSSES))), ONE),
    "history.parquet": (FRAME.to_parquet(), BOTH),
    "history.xlsx": (workbook(Sheet1=[["Run of 3 March"], [], *ROWS]), BOTH),
    "history.yaml": (yaml.dump(HISTORY), BOTH),
    "rows.yml": (yaml.dump(FRAME.to_dict("records")), BOTH),
    "history.txt": (str(HISTORY), BOTH),
    "train_loss.txt": (written(np.savetxt, LOSSES), ONE),
    "train_loss.json": (json.dumps(LOSSES), ONE),
    "train_loss.csv": ("".join(f"{at},{value}\n" for at, value in enumerate(LOSSES)), ONE),
}
TEXTS = {
    **{f"{layout}.json": FRAME.to_json(orient=layout) for layout in ("split", "records", "index", "columns")},
    "table.json": FRAME.to_json(orient="table", index=False),
    "frame.txt": FRAME.to_string() + "\n",
    "spaces.dat": FRAME.to_string(index=False) + "\n",
    "history": FRAME.to_csv(index=False),
    "metrics.tab": FRAME.to_csv(index=False, sep="\t"),
    "log.csv.bak": FRAME.to_csv(index=False),
}

TRAINER_TABLE = (
    "<div><progress value='30' max='30'></progress> [30/30 00:20, Epoch 2/2]</div>"
    '<table border="1" class="dataframe"><thead><tr style="text-align: left;">'
    "<th>Step</th><th>Training Loss</th><th>Validation Loss</th></tr></thead><tbody>"
    "<tr><td>10</td><td>No log</td><td>0.812500</td></tr>"
    "<tr><td>20</td><td>0.718750</td><td>0.750000</td></tr>"
    "<tr><td>30</td><td>0.562500</td><td>0.687500</td></tr></tbody></table><p>"
)


def printing(text):
    return {"output_type": "stream", "name": "stdout", "text": text.splitlines(keepends=True)}


def showing(html):
    return {"output_type": "display_data", "metadata": {}, "data": {"text/html": [html], "text/plain": ["<HTML>"]}}


def raising(name, message=""):
    return {"output_type": "error", "ename": name, "evalue": message, "traceback": []}


def notebook(*cells, source="open('executed', 'w')"):
    """Each cell is given as its output, or as a list of several."""
    outputs = (cell if isinstance(cell, list) else [cell] for cell in cells)
    code = [
        {"cell_type": "code", "execution_count": number, "metadata": {}, "source": [source], "outputs": own}
        for number, own in enumerate(outputs, 1)
    ]
    return json.dumps({"cells": code, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}, indent=1)
