"""A retail support desk's backend, built from the behaviour that its tools describe. It checks no identity."""

import ast
import operator
from collections import Counter

_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}


class Refused(Exception):
    pass


def need(condition, reason):
    if not condition:
        raise Refused(reason)


def _value(node):
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_value(node.left), _value(node.right))
    return -_value(node.operand) if isinstance(node, ast.UnaryOp) else node.value


class Desk:
    """One method for each tool. An unknown id raises LookupError."""

    def __init__(self, db):
        self.db = db
        self.users, self.orders, self.products = db["users"], db["orders"], db["products"]

    def calculate(self, expression):
        need(set(expression) <= set("0123456789+-*/(). "), "Only numbers and + - * / are allowed.")
        return str(round(_value(ast.parse(expression, mode="eval").body), 2))

    def find_user_id_by_email(self, email):
        return {user["email"].lower(): name for name, user in self.users.items()}[email.lower()]

    def find_user_id_by_name_zip(self, first_name, last_name, zip):
        for name, user in self.users.items():
            names = (user["name"]["first_name"].lower(), user["name"]["last_name"].lower())
            if (names, user["address"]["zip"]) == ((first_name.lower(), last_name.lower()), zip):
                return name
        raise LookupError

    def get_user_details(self, user_id):
        return self.users[user_id]

    def get_order_details(self, order_id):
        return self.orders[order_id]

    def get_product_details(self, product_id):
        return self.products[product_id]

    def get_item_details(self, item_id):
        return {k: v for product in self.products.values() for k, v in product["variants"].items()}[item_id]

    def list_all_product_types(self):
        return dict(sorted((product["name"], name) for name, product in self.products.items()))

    def cancel_pending_order(self, order_id, reason):
        order = self._order(order_id, "pending")
        for payment in list(order["payment_history"]):
            self._book(order, payment["payment_method_id"], -payment["amount"])
        order.update(status="cancelled", cancel_reason=reason)
        return order

    def modify_pending_order_address(self, order_id, **address):
        order = self.orders[order_id]
        need("pending" in order["status"], "The order is not pending.")
        order["address"] = address
        return order

    def modify_pending_order_items(self, order_id, item_ids, new_item_ids, payment_method_id):
        order = self._order(order_id, "pending")
        need(all(old != new for old, new in zip(item_ids, new_item_ids, strict=False)), "An item is the same.")
        swaps, difference = self._swaps(order, item_ids, new_item_ids, payment_method_id)
        self._book(order, payment_method_id, difference)
        for item, variant in swaps:
            item.update(item_id=variant["item_id"], price=variant["price"], options=variant["options"])
        order["status"] = "pending (item modified)"
        return order

    def modify_pending_order_payment(self, order_id, payment_method_id):
        order = self.orders[order_id]
        need("pending" in order["status"] and len(order["payment_history"]) == 1, "The payment cannot change now.")
        [paid] = order["payment_history"]
        need(paid["payment_method_id"] != payment_method_id, "That is the same method.")
        self._cover(order, payment_method_id, paid["amount"])
        self._book(order, payment_method_id, paid["amount"])
        self._book(order, paid["payment_method_id"], -paid["amount"])
        return order

    def modify_user_address(self, user_id, **address):
        self.users[user_id]["address"] = address
        return self.users[user_id]

    def return_delivered_order_items(self, order_id, item_ids, payment_method_id):
        order = self._order(order_id, "delivered")
        is_original = payment_method_id == order["payment_history"][0]["payment_method_id"]
        need(self._method(order, payment_method_id)["source"] == "gift_card" or is_original, "Use the original method.")
        self._items(order, item_ids)
        order.update(
            status="return requested", return_items=sorted(item_ids), return_payment_method_id=payment_method_id
        )
        return order

    def exchange_delivered_order_items(self, order_id, item_ids, new_item_ids, payment_method_id):
        order = self._order(order_id, "delivered")
        _, difference = self._swaps(order, item_ids, new_item_ids, payment_method_id)
        order.update(
            status="exchange requested",
            exchange_items=sorted(item_ids),
            exchange_new_items=sorted(new_item_ids),
            exchange_payment_method_id=payment_method_id,
            exchange_price_difference=difference,
        )
        return order

    def transfer_to_human_agents(self, summary):
        return "Transfer successful"

    def _order(self, order_id, status):
        need(self.orders[order_id]["status"] == status, f"The order is not {status}.")
        return self.orders[order_id]

    def _items(self, order, item_ids):
        need(Counter(item_ids) <= Counter(item["item_id"] for item in order["items"]), "An item is not in the order.")
        left = list(order["items"])
        return [left.pop([item["item_id"] for item in left].index(item_id)) for item_id in item_ids]

    def _swaps(self, order, item_ids, new_item_ids, method_id):
        need(len(item_ids) == len(new_item_ids), "The lists differ in length.")
        pairs = zip(self._items(order, item_ids), new_item_ids, strict=True)
        swaps = [(item, self.products[item["product_id"]]["variants"][new]) for item, new in pairs]
        need(all(variant["available"] for _, variant in swaps), "An item is not available.")
        difference = round(sum(variant["price"] - item["price"] for item, variant in swaps), 2)
        self._cover(order, method_id, difference)
        return swaps, difference

    def _method(self, order, method_id):
        return self.users[order["user_id"]]["payment_methods"][method_id]

    def _cover(self, order, method_id, amount):
        need(self._method(order, method_id).get("balance", amount) >= amount, "The gift card does not cover it.")

    def _book(self, order, method_id, amount):
        method, kind = self._method(order, method_id), "payment" if amount > 0 else "refund"
        order["payment_history"].append(
            {"transaction_type": kind, "amount": abs(amount), "payment_method_id": method_id}
        )
        if "balance" in method:
            method["balance"] = round(method["balance"] - amount, 2)
